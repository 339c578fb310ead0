"""Recipe 1, which files without an id have: Doppler spectrograms, the CNN, paths and statistics."""

from psan_flwr.csi import doppler
from psan_flwr.recipes import semantics
from psan_flwr.recipes.recipe import Recipe

RECIPE = Recipe(
    network="cnn",
    clean=doppler.clean_for,
    spectrogram=doppler.spectrogram,
    spectrogram_of_profile=doppler.spectrogram_of_profile,
    embed=semantics.embed,
)
