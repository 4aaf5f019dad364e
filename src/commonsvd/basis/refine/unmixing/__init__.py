"""Joint diagonalisation by filters B that make each B C Bᴴ nearly diagonal."""
