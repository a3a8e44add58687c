"""A T5 model that runs inside the proxy, on CTranslate2 and ONNX Runtime."""
