"""What a function's signature says, and a call's arguments on their way in.

`function` reads the signature (`annotations`), and sets apart what the server fills in (`resolve`, `markers`).
`arguments` lists the rest (`input_schema`, `docstrings`) and validates it: strictly (`mending`, `bounded_validation`),
then with `json_strings` decoded and the `unmeant` dropped, and last for rounded `decimals`; `faults` puts what is wrong
into words. The other files are about types, and serve `values/` too.
"""
