"""Policies, for admin keys."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1/policies", tags=["policies"])
