"""The commands that submit jobs to a cluster and start its nodes."""
