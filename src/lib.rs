//! Inspect, edit and early-link the GPU code embedded in ELF files.
