"""What one slate does to each of many consumers. Random draws come in as arrays, so runs can share them."""

from typing import Any

import numpy as np
from numba import njit

from tillwise.models.slate_policy.simulation.choice import (
    CASCADE,
    ENJOYMENT,
    INTEREST_THRESHOLD,
    PERSISTENCE,
    RATIONALITY,
    SATISFACTION_THRESHOLD,
    appraisal,
    attraction,
    top_down,
)

CLICKS, CARTS, SATISFACTION, PROFIT, REWARD = range(5)  # the first axis of a response
CLICK_DRAW, ONWARD_DRAW, DRIFT_DRAW = range(3)  # the last axis of the uniform draws
CLICK_CONVERSION, CART_CONVERSION = 1 / 50, 1 / 20
WATCH_TIME, NO_CLICK_COST, QUALITY_REFUND = 4.0, 0.5, 0.9 / 3.4


@njit(cache=True)
def click_profit(price: Any, carted: Any) -> Any:
    """For numbers or arrays. `price` is relative to the dearest product, and `carted` may be a chance."""
    return price * (carted + (1 - carted) * CLICK_CONVERSION / CART_CONVERSION)


@njit(cache=True)
def click_reward(satisfaction: Any, profit: Any, satisfaction_weight: float) -> Any:
    return satisfaction_weight * satisfaction + (1 - satisfaction_weight) * profit


@njit(cache=True)
def drift(interest: float, draw: float, lowest: float) -> float:
    step = 0.3 * (1 - abs(interest)) * (1 - interest)
    moved = interest + step if draw < (interest + 1) / 2 else interest - step
    return min(1.0, max(lowest, moved))


@njit(cache=True)
def pick_one(choice: int, interests: np.ndarray, topics: np.ndarray, threshold: float, draw: float) -> int:
    """A position with chance in proportion to its attraction, or −1 for no click, whose attraction is 1."""
    total = 1.0
    for topic in topics:
        total += attraction(choice, interests[topic], threshold)
    remaining = draw * total
    for position, topic in enumerate(topics):
        remaining -= attraction(choice, interests[topic], threshold)
        if remaining < 0:
            return position
    return -1


@njit(cache=True)
def shop_step(
    choice: int,
    satisfaction_weight: float,
    interests: np.ndarray,
    patience: np.ndarray,
    traits: np.ndarray,
    topic: np.ndarray,
    price: np.ndarray,
    quality: np.ndarray,
    draws: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """The response to each shown item. Updates `interests` and `patience`; those who left do nothing."""
    consumers, size = topic.shape
    response = np.zeros((REWARD + 1, consumers, size))
    for who in range(consumers):
        if patience[who] <= 0:
            continue
        threshold, picked = traits[who, INTEREST_THRESHOLD], -1
        if not top_down(choice):
            picked = pick_one(choice, interests[who], topic[who], threshold, draws[who, 0, CLICK_DRAW])
        clicks, total_satisfaction = 0, 0.0
        for position in range(size):
            interest = interests[who, topic[who, position]]
            if top_down(choice):
                if position > 0 and draws[who, position, ONWARD_DRAW] >= traits[who, PERSISTENCE]:
                    break
                if draws[who, position, CLICK_DRAW] >= attraction(choice, interest, threshold):
                    continue
            elif position != picked:
                continue
            felt = appraisal(interest, quality[who, position], traits[who, RATIONALITY])
            satisfaction = min(1.0, max(0.0, felt + noise[who, position]))
            carted = 1.0 if satisfaction >= traits[who, SATISFACTION_THRESHOLD] else 0.0
            profit = click_profit(price[who, position], carted)
            response[CLICKS, who, position] = 1
            response[CARTS, who, position] = carted
            response[SATISFACTION, who, position] = satisfaction
            response[PROFIT, who, position] = profit
            response[REWARD, who, position] = click_reward(satisfaction, profit, satisfaction_weight)
            clicks += 1
            total_satisfaction += satisfaction
            if carted or choice == CASCADE:
                break
        for position in range(size):
            if response[CLICKS, who, position]:
                at = who, topic[who, position]
                interests[at] = drift(interests[at], draws[who, position, DRIFT_DRAW], 0.0)
        patience[who] += traits[who, ENJOYMENT] * total_satisfaction / max(clicks, 1) - 1
    return response


@njit(cache=True)
def evolution_step(
    choice: int,
    interests: np.ndarray,
    budget: np.ndarray,
    topic: np.ndarray,
    quality: np.ndarray,
    draws: np.ndarray,
) -> np.ndarray:
    """The same for the world of Ie et al., whose reward is watch time."""
    consumers, size = topic.shape
    response = np.zeros((REWARD + 1, consumers, size))
    for who in range(consumers):
        if budget[who] <= 0:
            continue
        position = pick_one(choice, interests[who], topic[who], 0.0, draws[who, 0, CLICK_DRAW])
        if position < 0:
            budget[who] -= NO_CLICK_COST
            continue
        watched = min(budget[who], WATCH_TIME)
        response[CLICKS, who, position] = 1
        response[REWARD, who, position] = watched
        budget[who] += QUALITY_REFUND * watched * quality[who, position] - watched
        at = who, topic[who, position]
        interests[at] = drift(interests[at], draws[who, position, DRIFT_DRAW], -1.0)
    return response


@njit(cache=True)
def deal(products: int, draws: np.ndarray) -> np.ndarray:
    """For each row of draws, as many distinct products, by Floyd's sampling."""
    consumers, count = draws.shape
    offer = np.empty((consumers, count), np.int64)
    last_dealt_to = np.full(products, -1, np.int32)
    for who in range(consumers):
        for place in range(count):
            newest = products - count + place
            product = int(draws[who, place] * (newest + 1))
            if last_dealt_to[product] == who:
                product = newest
            last_dealt_to[product] = who
            offer[who, place] = product
    return offer
