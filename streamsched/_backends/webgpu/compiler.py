def check(gpu, source):
    from .recipe import Recipe
    gpu.build(Recipe(source.text))
def build(gpu, source, recipe):
    return gpu.build(recipe)
