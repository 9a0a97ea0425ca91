"""Spectrograms and their patches. Values follow librosa's, from filters that are built once."""
