"""One module per model API. The server finds them by itself. Each has three functions:

serves(path) -> bool
parse(path, body) -> Request
render(request, reply) -> (content type, text)
"""
