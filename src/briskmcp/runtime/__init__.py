"""What runs on the event loop for every package above: rounds, held calls, background work, threads, tracing."""
