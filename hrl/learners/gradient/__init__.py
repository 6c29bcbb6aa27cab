"""Policy gradients. A learner here is an objective, a baseline and a step rule."""
