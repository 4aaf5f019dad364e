"""The optimisers: one generator of steps in each file, run by `refine.driver`."""
