"""Recipes by name. A released one never changes, since stored models were made with it."""

from psan_flwr import own_code
from psan_flwr.errors import RecipeError
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.recipes.recipe import OwnPipeline, Recipe
from psan_flwr.recipes.spectrograms import FirstRecipe, SecondRecipe
from psan_flwr.recipes.still_room import STILL_ROOM, StillRoom

RECIPES: dict[int | str, Pipeline] = {1: FirstRecipe(), 2: SecondRecipe(), STILL_ROOM: StillRoom()}
DEFAULT_RECIPE = 2
AnyRecipe = int | str | Recipe


def open_recipe(recipe: AnyRecipe) -> Pipeline:
    """Give the pipeline of a built-in recipe's number, of a "module:NAME" or of a `Recipe`."""
    if isinstance(recipe, Recipe):
        return OwnPipeline(own_code.name_of(recipe), recipe)
    if isinstance(recipe, str) and own_code.is_own(recipe):
        found = own_code.resolve(recipe, "recipe")
        if not isinstance(found, Recipe):
            raise RecipeError(f"{recipe} is a {type(found).__name__}, and no psan_flwr.Recipe.")
        return OwnPipeline(recipe, found)
    for name, pipeline in RECIPES.items():
        if str(name) == str(recipe):
            return pipeline
    raise RecipeError(f'A recipe is 1, 2, "module:NAME" or a psan_flwr.Recipe, not {recipe!r}.')
