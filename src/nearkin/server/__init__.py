"""The local web server behind ``nearkin serve``: pages for the whole job, and a prediction API.

A route reads its request, calls `nearkin.app`, and fills a template or returns JSON. What the user
has chosen is kept in the page's address (`address`), so that reloading, going back, undoing and a
second tab need no session. The server itself keeps only what is slow to make again: uploads, models
and scored files (`workspace`). `access` stands in front of every route.
"""
