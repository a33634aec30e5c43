"""What every other part uses. It imports none of them."""
