"""An image codec whose block transforms are learned."""
