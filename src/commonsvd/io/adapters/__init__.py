"""LoRA adapters in .safetensors files."""
