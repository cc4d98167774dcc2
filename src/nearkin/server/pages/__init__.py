"""The pages. In the order of the job, they are `home`, `columns`, `model`, `case` and `scored`.

A page is a function of its address. ``templates/app.js`` writes each control's value into the
address, fetches the page again and patches the differences in, so the browser computes nothing.
"""
