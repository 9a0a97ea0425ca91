"""What a run was made from, what was made from a recording, and the repetition of a run."""
