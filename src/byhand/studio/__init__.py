"""`byhand studio`: a local web app. Start at answers.py, which lists all that the page can ask."""
