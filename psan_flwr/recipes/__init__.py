"""The recipes by id. A released one never changes, since stored models were made with it."""

from psan_flwr.recipes import first
from psan_flwr.recipes.recipe import Recipe

RECIPES: dict[int, Recipe] = {
    1: first.RECIPE,
}
