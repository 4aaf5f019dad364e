"""The commands for arrays of any order."""
