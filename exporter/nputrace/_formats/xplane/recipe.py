"""How `nputrace record` profiles JAX and TensorFlow."""

from nputrace.formats import Recipe

RECIPE = Recipe(
    needs="The program must give $NPUTRACE_CAPTURE_DIR to jax.profiler.trace() or "
    "tf.profiler.experimental.start().",
)
