from fastapi import APIRouter

from app.api.dependencies import CurrentAdmin, TheKeys
from core.auth.keys import Key, NewKey
from core.base.paging import Page

router = APIRouter(prefix="/v1/keys", tags=["keys"])


@router.post("")
async def create_key(body: NewKey, admin: CurrentAdmin, keys: TheKeys) -> dict[str, str]:
    """The key is shown this once."""
    return {"key": await keys.create(**dict(body), actor=admin.id)}


@router.get("")
async def list_keys(_: CurrentAdmin, keys: TheKeys) -> Page[Key]:
    return Page[Key](items=await keys.all())


@router.delete("/{id_or_name}")
async def revoke_key(id_or_name: str, admin: CurrentAdmin, keys: TheKeys, tenant: str | None = None) -> Page[Key]:
    return Page[Key](items=await keys.revoke(id_or_name, tenant=tenant, actor=admin.id))
