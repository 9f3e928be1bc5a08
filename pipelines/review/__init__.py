"""The review loop: queues of doubtful items, and a model that learns from each decision."""
