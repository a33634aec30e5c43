"""Who is asking, and whether they still may."""
