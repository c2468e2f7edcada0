"""The bodies of the requests. Their names and defaults are those of other servers."""

from typing import Annotated, Any, Literal

import pydantic

# A list of a million numbers would otherwise make a million error messages.
Texts = Annotated[list[str], pydantic.Field(fail_fast=True)]
Positive = Annotated[int, pydantic.Field(ge=1)]


class Form(pydantic.BaseModel):
    """An unknown field is refused, since a misspelt one would be ignored in silence."""

    model_config = pydantic.ConfigDict(extra="forbid")

    model: str | None = pydantic.Field(
        default=None, description="Needed if several models suit the route."
    )


class Truncating(Form):
    truncate: bool | None = pydantic.Field(
        default=None, description="If false, a long text is refused."
    )
    truncation_direction: Literal["right", "Right"] | None = None


class Embed(Truncating):
    inputs: str | Texts
    normalize: bool = True
    dimensions: Positive | None = None
    prompt_name: str | None = None


class OpenAiEmbeddings(Form):
    input: str | Texts
    dimensions: Positive | None = None
    encoding_format: Literal["float", "base64"] = "float"
    user: str | None = None


class Predict(Truncating):
    inputs: str | Texts | Annotated[list[Texts], pydantic.Field(fail_fast=True)] = pydantic.Field(
        description='"a" is a text, ["a", "b"] is one pair, and [["a"], ["b"]] is a batch.'
    )
    raw_scores: Literal[False] = False
    top_k: Positive | None = None


class Rerank(Truncating):
    query: str
    texts: Texts
    return_text: bool = False
    raw_scores: Literal[False] = False


class Entities(Form):
    inputs: str | Texts


class Question(pydantic.BaseModel):
    question: str
    context: str


class Answer(Form):
    inputs: Question | Annotated[list[Question], pydantic.Field(fail_fast=True)]


class Explain(Form):
    inputs: str
    label: str | None = None


class Run(Form):
    inputs: dict[str, str | Texts] = pydantic.Field(description="One example's inputs, by name.")


class HuggingFace(Form):
    """The fields of the model's own route may be at the top, or in `parameters`."""

    model_config = pydantic.ConfigDict(extra="allow")

    inputs: Any
    parameters: dict[str, Any] | None = None
