"""The HTTP layer. `app` lists the routes, and every request passes `middleware` and `auth`."""
