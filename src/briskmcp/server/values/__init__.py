"""What a function returns, on its way out.

`output` leads a tool's value through `result_validation`, then `json_data`, to `content` blocks. `serializers` has
pydantic leave to `json_data` what a type leaves open. `arrays`, `keys` and `errors` serve each of those steps.
`output_schema` lists what comes out. `stored_values` is for what must come back from JSON as it was.
"""
