"""Float32 neural network training: layers, losses, optimizers and quantization to int8."""
