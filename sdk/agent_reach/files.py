"""Files that the gateway keeps, so that their bytes never pass through a model."""

from pydantic import BaseModel, ConfigDict, Field


class File(BaseModel):
    model_config = ConfigDict(frozen=True)

    file: str = Field(description='Its id. `{"$file": ID}` stands wherever a tool takes a file or a raw body.')
    filename: str
    content_type: str
    size: int = Field(description="In bytes.")
    sha256: str = Field(description="In hex.")

    @property
    def handle(self) -> dict[str, str]:
        """The file as an argument."""
        return {"$file": self.file}
