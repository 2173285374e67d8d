"""What a function's signature says, and a call's arguments checked against it."""
