"""Recipes by name. A released one never changes, since stored models were made with it."""

from psan_flwr import user_code
from psan_flwr.errors import RecipeError
from psan_flwr.recipes.pipeline import Pipeline
from psan_flwr.recipes.recipe import OwnPipeline, Recipe, with_parts
from psan_flwr.recipes.spectrograms import FirstRecipe, SecondRecipe
from psan_flwr.recipes.still_room import STILL_ROOM, StillRoom

RECIPES: dict[int | str, Pipeline] = {1: FirstRecipe(), 2: SecondRecipe(), STILL_ROOM: StillRoom()}
DEFAULT_RECIPE = 2
AnyRecipe = int | str | Recipe


def open_recipe(recipe: AnyRecipe, built_in: Pipeline = RECIPES[DEFAULT_RECIPE]) -> Pipeline:
    """Return the pipeline of a built-in recipe's number, of a "module:NAME" or of a `Recipe`.

    One without features takes what it lacks from `built_in`.
    """
    if isinstance(recipe, Recipe) or user_code.is_user_code(recipe):
        called = user_code.name_of(recipe) if isinstance(recipe, Recipe) else str(recipe)
        found = recipe if isinstance(recipe, Recipe) else user_code.resolve(called, "recipe")
        if not isinstance(found, Recipe):
            raise RecipeError(f"{recipe} is a {type(found).__name__}, not a psan_flwr.Recipe.")
        return OwnPipeline(called, found) if found.features else with_parts(built_in, called, found)
    for name, pipeline in RECIPES.items():
        if str(name) == str(recipe):
            return pipeline
    raise RecipeError(
        f'A recipe must be 1, 2, "module:NAME" or a psan_flwr.Recipe, not {recipe!r}.'
    )
