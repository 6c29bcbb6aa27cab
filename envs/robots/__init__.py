"""MuJoCo robots, apart from the tasks that they are given."""
