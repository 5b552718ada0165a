"""The store in Redis or Valkey."""

from perdure.eventstore.redis.store import RedisStore

__all__ = ["RedisStore"]
