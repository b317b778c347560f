"""Many runs: searches under Ray Tune, and comparisons over seeds."""
