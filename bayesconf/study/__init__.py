"""Coverage studies: designs, blocks of replicates, workers and checkpoints."""
