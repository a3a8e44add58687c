"""From a Hugging Face checkpoint to the int8 files that the embedded backend runs."""
