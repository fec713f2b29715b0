"""CIFAR-10 and CIFAR-100."""

from .reader import Cifar10, Cifar100
from .to_mindrecord import Cifar10ToMR, Cifar100ToMR

__all__ = ["Cifar10", "Cifar10ToMR", "Cifar100", "Cifar100ToMR"]
