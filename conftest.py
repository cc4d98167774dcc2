"""Keep the search for doctests out of the GPU search, whose libraries are optional."""

collect_ignore = ["src/nearkin/search/gpu"]  # imported by tests/gpu, once Triton is set up
