"""Writes a policy for use outside zoo: as ONNX or .pt2, or as a folder for the Hugging Face Hub."""
