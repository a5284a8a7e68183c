"""Stages that plan how an image is resized and cut into network inputs."""
