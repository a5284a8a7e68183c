"""Options that several commands take, each with its help."""

from typing import TYPE_CHECKING, Annotated, Union

from muntin.utils.types import Overrides, PathLike

if TYPE_CHECKING:
    from muntin.inference.model import Model

ModelOrFile = Annotated[Union[PathLike, "Model"], "An exported .onnx file."]
ModelFile = Annotated[PathLike, "An exported .onnx file."]
RunPath = Annotated[PathLike, "The directory of a training run."]
LabelsPath = Annotated[PathLike, "A label file or a directory."]
LabelFormatName = Annotated[str | None, "The format of the labels. By default it is recognised."]
PluginSource = Annotated[PathLike | None, "A local plugin's .py file, or a pipeline file whose plugins are used."]
WriterSettings = Annotated[Overrides, "A setting of the output format, as KEY=VALUE. `muntin plugins` lists them."]
Overwrite = Annotated[bool, "Replace the output file if it exists."]
MinScore = Annotated[float | None, "Replace the score thresholds that the file stores."]
Threads = Annotated[int | None, "How many threads to use. By default one for each core."]
Provider = Annotated[str, "Where to run: cpu, cuda, tensorrt, openvino or coreml."]
