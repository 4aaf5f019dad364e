"""Tucker models: an orthogonal basis for each axis, and a core."""
