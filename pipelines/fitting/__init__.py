"""From a catalogue to a published model."""
