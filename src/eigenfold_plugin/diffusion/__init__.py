"""The harmonic process, its sampler, and the denoiser that springs give it."""
