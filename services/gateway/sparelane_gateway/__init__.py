"""The HTTP edge: merchants, keys, REST and incoming webhooks."""
