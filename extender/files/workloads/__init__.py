"""The pod templates of each workload kind, with the owner and labels that its controller adds."""
