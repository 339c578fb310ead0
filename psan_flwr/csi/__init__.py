"""One capture: reading, cleaning, Doppler spectrograms and path estimates."""
