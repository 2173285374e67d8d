"""What a function's signature says, and a call's arguments on their way in.

`function` reads the signature, and sets apart what the server fills in (`resolve`, `markers`). `arguments` validates
the rest: strictly (`bounded_validation`), then with `json_strings` decoded, and last for rounded `decimals`; `faults`
puts what is wrong into words. The other files are about types, and serve `values/` too.
"""
