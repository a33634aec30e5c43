"""Keys in Redis begin with their deployment's name, so that deployments on one Redis share nothing."""

from redis.asyncio import Redis

# All of a key's beginning in format 1, and for a client that belongs to no deployment.
ROOT = "reach"


class DeploymentRedis(Redis):
    """The name goes with the client, so no part can be handed one without the other."""

    deployment: str | None = None


def key_in(redis: Redis, name: str) -> str:
    deployment = redis.deployment if isinstance(redis, DeploymentRedis) else None
    return f"{ROOT}:{deployment}:{name}" if deployment else f"{ROOT}:{name}"
