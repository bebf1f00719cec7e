"""The built-in operators. They import only the public tile language, as a user's own would."""
