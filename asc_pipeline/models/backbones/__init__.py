"""Networks. Each encoder maps patches, (patch, channel, frequency, time), to deep features."""
