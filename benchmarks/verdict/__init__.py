"""The regret benchmark: how much test loss each way of choosing a checkpoint gives away, on real trainings."""
